# The durvalumab ODE fitted by nlmixr2's SAEM, with default iterations on every core. SAEM there has no
# latent classes or Box-Cox effects, so both tools fit the model with log-normal effects and one class.
# usage: Rscript durvalumab_nlmixr2.R DATA.csv      (ID, TIME, DV, BASE, LIVER, IC, LOGBASE; prints JSON)
suppressMessages(library(nlmixr2))
rxode2::setRxThreads(parallel::detectCores())
data <- read.csv(commandArgs(trailingOnly = TRUE)[1])

# As in stgi_nlmixr2.R: memoise a helper that SAEM would otherwise call for every patient in R.
local({
  original <- nlmixr2est:::.getMuValForUE
  seen <- new.env()
  assignInNamespace(".getMuValForUE", function(name, ui, pm, plus, ...) {
    key <- paste(name, plus)
    if (is.null(seen[[key]])) seen[[key]] <- original(name, ui = ui, pm = pm, plus = plus, ...)
    seen[[key]]
  }, "nlmixr2est")
})

model <- function() {
  ini({
    log_growth <- log(0.05); log_kill <- log(0.001); log_delay <- log(4)
    growth_liver <- 0.1; kill_ic <- 0.1; kill_base <- -0.1
    eta_growth + eta_kill + eta_delay ~ c(0.6, 0.01, 0.6, 0.01, 0.01, 0.6)
    add_sd <- 5
  })
  model({
    growth <- exp(log_growth + growth_liver * LIVER + eta_growth)
    kill <- exp(log_kill + kill_ic * IC + kill_base * LOGBASE + eta_kill)
    delay <- exp(log_delay + eta_delay)
    # The state is the change in 1 / size, because SAEM diverges if a covariate sets the initial state.
    x <- 3 * t / delay
    d/dt(change) <- kill * (1 - exp(-x) * (1 + x + x * x / 2)) - growth * (1 / BASE + change)
    size <- 1 / (abs(1 / BASE + change) + 1e-7)
    size ~ add(add_sd)
  })
}

control <- function(...) saemControl(handleUninformativeEtas = FALSE, calcTables = FALSE, print = 0,
                                     rxControl = rxode2::rxControl(rtol = 1e-4, atol = 1e-8), ...)
# A near-empty fit compiles and caches the model, so the real one is timed warm.
invisible(try(nlmixr2(model, data[data$ID %in% head(unique(data$ID), 30), ], "saem", control(nBurn = 2, nEm = 2))))
seconds <- system.time(fit <- nlmixr2(model, data, "saem", control()))[["elapsed"]]
cat(jsonlite::toJSON(c(list(seconds = seconds), as.list(fit$theta)), auto_unbox = TRUE, digits = 8), "\n")
