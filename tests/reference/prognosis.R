# Makes prognosis.csv (simulated patients) and prognosis.json. Run in this folder, then prognosis_auc.py.
suppressMessages({library(survival); library(glmnet); library(rms); library(jsonlite)})
set.seed(8)
n <- 240
d <- data.frame(a = round(rnorm(n, 60, 10)), b = rbinom(n, 1, 0.4), c = round(rlnorm(n, 1, 0.8), 2),
                d = round(rnorm(n), 2), e = round(rnorm(n), 2),
                site = sample(c("liver", "lung", "node"), n, TRUE, c(0.5, 0.3, 0.2)))
risk <- with(d, 0.05 * (a - 60) + 0.8 * b + 0.5 * (log(c) - 1) - 0.7 * (site == "node"))
death <- rexp(n, 0.05 * exp(risk)); lost <- runif(n, 2, 50)
d$exact <- round(pmin(death, lost), 6); d$time <- ceiling(d$exact); d$event <- +(death < lost)
d$response <- rbinom(n, 1, plogis(1.3 * risk - 0.8)); d$weight <- round(rexp(n) + 0.01, 3)
write.csv(d, "prognosis.csv", row.names = FALSE, quote = FALSE)

terms <- ~ a + b + log(c) + d + e + site
x <- model.matrix(terms, d)[, -1]; y <- Surv(d$time, d$event)
tight <- coxph.control(eps = 1e-11)
cox <- coxph(update(terms, Surv(time, event) ~ .), d, control = tight)
weighted <- coxph(y ~ x, weights = d$weight, robust = FALSE, control = tight)
logistic <- glm(d$response ~ x, family = binomial, control = list(epsilon = 1e-13))
score <- drop(x %*% coef(cox))

# The adaptive lasso on a fine grid. glmnet divides the likelihood by n and rescales the factors.
lasso <- function(y, family, full, log_likelihood, size) {
  factors <- 1 / abs(full); penalties <- exp(seq(log(45), log(0.1), length.out = 2500))
  path <- glmnet(x, y, family = family, penalty.factor = factors, standardize = FALSE, cox.ties = "efron",
                 lambda = penalties * mean(factors) / n, control = list(thresh = 1e-14, maxit = 1e8))
  b <- as.matrix(coef(path))
  bic <- -2 * apply(b, 2, log_likelihood) + path$df * log(size)
  best <- which.min(bic)
  list(coefficients = unname(b[, best]), penalty = penalties[best], bic = unname(bic[best]))
}
optimism <- function(fit) rms::validate(fit, B = 2000)[, "optimism"]
groups <- cut(score, quantile(score, 0:3 / 3), right = FALSE, include.lowest = TRUE)
write_json(list(
  cox = list(coefficients = unname(coef(cox)), se = unname(sqrt(diag(vcov(cox)))),
             survival = summary(survfit(cox, d[1:3, ]), times = c(6, 18))$surv,
             c_index = unname(concordance(cox)$concordance), brier = brier(cox, times = c(6, 18))$brier,
             tied_c_index = concordance(y ~ round(score), reverse = TRUE)$concordance,
             score_test = summary(coxph(y ~ site, d))$sctest[["pvalue"]],
             logrank_p = survdiff(y ~ groups)$pvalue,
             optimism = as.list(optimism(cph(y ~ x, x = TRUE, y = TRUE)))),
  weighted = list(coefficients = unname(coef(weighted)), se = unname(sqrt(diag(vcov(weighted)))),
                  log_likelihood = weighted$loglik[2]),
  logistic = list(coefficients = unname(coef(logistic)), se = unname(sqrt(diag(vcov(logistic)))),
                  measures = as.list(val.prob(fitted(logistic), d$response, pl = FALSE)[c("C (ROC)", "Brier")]),
                  optimism = as.list(optimism(lrm(d$response ~ x, x = TRUE, y = TRUE)))),
  cox_lasso = lasso(y, "cox", coef(cox), function(b) coxph(y ~ offset(drop(x %*% b)))$loglik, sum(d$event)),
  logistic_lasso = lasso(d$response, "binomial", coef(logistic)[-1],
                         function(b) sum(dbinom(d$response, 1, plogis(cbind(1, x) %*% b), log = TRUE)), n),
  tests = list(a = wilcox.test(a ~ response, d)$p.value, b = fisher.test(d$b, d$response)$p.value,
               site = chisq.test(d$site, d$response)$p.value, t = t.test(a ~ response, d, var.equal = TRUE)$p.value),
  versions = sapply(c("survival", "glmnet", "rms"), function(p) as.character(packageVersion(p)), simplify = FALSE)
), "prognosis.json", digits = 12, auto_unbox = TRUE, pretty = TRUE)
