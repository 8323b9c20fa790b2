# Usage: Rscript prognosis.R TABLE lasso|bootstrap cox|logistic REPLICATES. Prints the warm seconds.
arguments <- commandArgs(TRUE)
suppressMessages({library(survival); if (arguments[2] == "lasso") library(glmnet) else library(rms)})
table <- read.csv(arguments[1]); cox <- arguments[3] == "cox"
x <- as.matrix(table[startsWith(names(table), "x")]); n <- nrow(x)
y <- if (cox) Surv(table$time, table$event) else table$response

perturbation <- function() {
  w <- rexp(n)
  full <- if (cox) {
    coxph.fit(x, y, NULL, NULL, NULL, coxph.control(), w, "efron", NULL, resid = FALSE)$coefficients
  } else glm.fit(cbind(1, x), y, w, family = quasibinomial())$coefficients[-1]
  path <- glmnet(x, y, family = if (cox) "cox" else "binomial", weights = w, standardize = FALSE,
                 penalty.factor = 1 / abs(full), cox.ties = "efron")
  path$beta[, which.min(deviance(path) + path$df * log(if (cox) sum(table$event) else n))]
}
if (arguments[2] != "lasso") fit <- if (cox) cph(y ~ x, x = TRUE, y = TRUE) else lrm(y ~ x, x = TRUE, y = TRUE)
work <- function(count) {
  if (arguments[2] == "lasso") return(replicate(count, perturbation()))
  validate(fit, B = count)
}
set.seed(1); invisible(work(10))
cat(sprintf('{"seconds": %f}\n', system.time(work(as.integer(arguments[4])))[["elapsed"]]))
