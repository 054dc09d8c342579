# A Dask cluster for Dask's Kubernetes operator. See docs/deployment.md.
# It needs the image in your registry, and the claim `study` with access mode ReadWriteMany.
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: bnp-dask
spec:
  worker:
    replicas: 4
    spec:
      # Lets the image's user write to the claim. A recursive change on each start would open the stores to the group.
      securityContext: { fsGroup: 1000, fsGroupChangePolicy: OnRootMismatch }
      containers:
        - name: worker
          image: registry.example.org/bnp-dask:0.2.0
          args: [dask, worker, --name, $(DASK_WORKER_NAME), --nthreads, "1"]
          resources:
            limits: { cpu: "1", memory: 4Gi }
          volumeMounts:
            - { name: study, mountPath: /study }
      volumes:
        - name: study
          persistentVolumeClaim: { claimName: study }
  scheduler:
    spec:
      containers:
        - name: scheduler
          image: registry.example.org/bnp-dask:0.2.0
          args: [dask, scheduler]
          ports:
            - { name: tcp-comm, containerPort: 8786, protocol: TCP }
            - { name: http-dashboard, containerPort: 8787, protocol: TCP }
          readinessProbe:
            httpGet: { port: http-dashboard, path: /health }
    service:
      type: ClusterIP
      selector:
        dask.org/cluster-name: bnp-dask
        dask.org/component: scheduler
      ports:
        - { name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP }
        - { name: http-dashboard, port: 8787, targetPort: http-dashboard, protocol: TCP }
---
# This cluster has no login, so only its own pods, the operator and the pod that runs bnp-dask may reach it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: bnp-dask
spec:
  podSelector:
    matchLabels: { dask.org/cluster-name: bnp-dask }
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: { dask.org/cluster-name: bnp-dask }
        - podSelector:
            matchLabels: { bnp-dask/client: "true" }
        - namespaceSelector:
            matchLabels: { kubernetes.io/metadata.name: dask-operator }
