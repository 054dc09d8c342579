# Rscript explaining.R VISITS FOLLOWED WEIGHTED: the references' estimates, as CSV.
suppressMessages({library(flexmix); library(survival); library(survey)})
tables <- lapply(commandArgs(TRUE), read.csv)
rows <- function(quantity, reference, mean, se) data.frame(quantity, reference, mean, se)

set.seed(1)
mixture <- stepFlexmix(y ~ time | subject, data = tables[[1]], k = 2, nrep = 3, verbose = FALSE,
  concomitant = FLXPmultinom(~ age + hours + sex), control = list(tolerance = 1e-10))
mixture <- relabel(mixture, order(parameters(mixture)["coef.time", ]))
odds <- refit(mixture)@concomitant[[1]]

people <- transform(tables[[2]], rising = as.logical(rising), cause = factor(status))
curves <- survfit(Surv(entry, ended, status > 0) ~ rising, people)
alive <- summary(curves, times = c(2.5, 4))
causes <- summary(survfit(Surv(entry, ended, cause) ~ rising, people, id = subject), times = 4)
cox <- coef(summary(coxph(Surv(entry, ended, status == 2) ~ rising + treated, people)))
share <- svymean(~ as.numeric(as.logical(rising)), svydesign(~1, weights = ~weight, data = tables[[3]]))

classes <- c("steady", "rising")
write.csv(row.names = FALSE, rbind(
  rows(paste("Log odds:", rownames(odds)), "flexmix", odds[, 1], odds[, 2]),
  rows(paste0("Survival at ", alive$time, ", ", rep(classes, each = 2)), "Kaplan-Meier", alive$surv, alive$std.err),
  rows(paste("Incidence at 4,", classes), "Aalen-Johansen", causes$pstate[, 2], causes$std.err[, 2]),
  rows(paste("Log hazard ratio:", c("class", "treatment")), "Cox", cox[, 1], cox[, 3]),
  rows("Weighted share", "survey", coef(share), SE(share)[1])
))
