# lme4 on one binary target with a random intercept, by 9 adaptive nodes: glmer.R DATA OUT
library(lme4)
arguments <- commandArgs(trailingOnly = TRUE)
fit <- glmer(binary1 ~ time + (1 | subject), data = read.csv(arguments[1]), family = binomial, nAGQ = 9)
writeLines(format(as.numeric(logLik(fit)), digits = 12), arguments[2])
