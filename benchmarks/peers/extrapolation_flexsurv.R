# Seconds for flexsurv's 13 standard and spline models, and for bootstrap refits of a Weibull.
# Arguments: a table of time and event; the number of refits.
suppressMessages(library(flexsurv))
arguments <- commandArgs(trailingOnly = TRUE)
d <- read.csv(arguments[1])
sweep <- function() {
  for (dist in c("exp", "weibull", "gompertz", "lnorm", "llogis", "gamma", "gengamma"))
    flexsurvreg(Surv(time, event) ~ 1, data = d, dist = dist)
  for (scale in c("hazard", "odds", "normal")) for (k in 1:2)
    try(flexsurvspline(Surv(time, event) ~ 1, data = d, k = k, scale = scale), silent = TRUE)
}
seconds <- function(work) system.time(work)[["elapsed"]]
sweep()
all <- median(replicate(3, seconds(sweep())))
set.seed(1)
refits <- seconds(for (i in seq_len(as.integer(arguments[2])))
  flexsurvreg(Surv(time, event) ~ 1, data = d[sample(nrow(d), replace = TRUE), ], dist = "weibull"))
cat(sprintf('{"sweep": %f, "refits": %f}\n', all, refits))
