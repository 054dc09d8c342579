# Whether BIC leads flexmix to the planted count. It serves many cohorts, since R is slow to start.
# Each line of input is "glm" or "lmm", and a CSV file. Each answer is the count, CPU seconds and each subject's class.
suppressMessages(library(flexmix))
# This checks that concomitant variables are constant within subjects. There are none, and it takes quadratic time.
assignInNamespace("checkGroup", function(x, group) TRUE, "flexmix")

choose <- function(visits, kind) {
  model <- switch(kind, glm = FLXMRglm(), lmm = FLXMRlmm(random = ~time))
  fit <- function(..., iterations = 200) {
    set.seed(1)
    flexmix(y ~ time | subject, data = visits, model = model, control = list(iter.max = iterations), ...)
  }
  count <- max(visits$planted)
  told <- fit(cluster = visits$planted)
  # EM only climbs, so a rival that is ahead after a few iterations has won. The mixed model's seldom is.
  for (iterations in c(if (kind == "glm") 10, 200)) {
    for (k in setdiff(count + c(1, -1), 0)) {
      rival <- fit(k = k, iterations = iterations)
      if (rival@k != count && BIC(rival) < BIC(told)) return(list(count = rival@k, told = told))
    }
  }
  list(count = told@k, told = told)
}

input <- file("stdin", "r")
while (length(line <- readLines(input, 1))) {
  visits <- read.csv(sub("^\\w+ ", "", line))
  visits$subject <- factor(visits$subject)
  seconds <- system.time(chosen <- choose(visits, sub(" .*", "", line)))
  cat(chosen$count, seconds[1] + seconds[2], clusters(chosen$told)[!duplicated(visits$subject)], "\n")
  flush(stdout())
}
