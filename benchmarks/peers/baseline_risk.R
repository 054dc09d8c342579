# Rscript baseline_risk.R PEOPLE HORIZON: each fold's risks from a Cox model of the others' first value, as CSV.
library(survival)
arguments <- commandArgs(TRUE)
people <- transform(read.csv(arguments[1]), event = as.logical(event))
parts <- list()
for (fold in 0:4) for (at in c(2, 4, 6)) {
  held <- people$subject %% 5 == fold
  cox <- coxph(Surv(ended, event) ~ logbili, people[!held & people$ended > at, ])
  alive <- summary(survfit(cox, people[held, ]), times = at + as.numeric(arguments[2]))$surv
  parts[[length(parts) + 1]] <- data.frame(subject = people$subject[held], at, risk = 1 - c(alive))
}
write.csv(do.call(rbind, parts), row.names = FALSE)
