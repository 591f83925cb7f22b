# Fit grf's causal forest to each CSV file given, and write FILE.out: seconds, three t statistics, then the effects.
# The statistics are the calibration test's and, if RATE is "yes", those of AUTOC and QINI. For these two a forest on
# half the clusters ranks the other half, as grf's guide to RATE does it.
# Usage: Rscript grf_forest.R TREES THREADS RATE FILE...
suppressPackageStartupMessages(library(grf))
args <- commandArgs(trailingOnly = TRUE)
trees <- as.integer(args[1])
threads <- as.integer(args[2])

rate_statistics <- function(forest, x, trial) {
  unit <- if (is.null(trial[["cluster"]])) seq_len(nrow(x)) else trial[["cluster"]]
  train <- unit %in% sample(unique(unit), length(unique(unit)) / 2)
  ranker <- causal_forest(
    x[train, ], trial$y[train], trial$treat[train],
    Y.hat = forest$Y.hat[train], W.hat = 0.5, clusters = trial[["cluster"]][train],
    num.trees = trees, num.threads = threads, compute.oob.predictions = FALSE, seed = 1
  )
  priority <- predict(ranker, x[!train, ], num.threads = threads)$predictions
  sapply(c("AUTOC", "QINI"), function(target) {
    rate <- rank_average_treatment_effect(forest, priority, target = target, subset = which(!train), R = 100)
    rate$estimate / rate$std.err
  })
}

set.seed(1)
for (file in args[-(1:3)]) {
  trial <- read.csv(file)
  x <- as.matrix(trial[startsWith(names(trial), "x")])
  start <- proc.time()
  forest <- causal_forest(
    x, trial$y, trial$treat,
    W.hat = 0.5, clusters = trial[["cluster"]], num.trees = trees, num.threads = threads, seed = 1
  )
  took <- proc.time() - start
  calibration <- test_calibration(forest)["differential.forest.prediction", "t value"]
  rates <- if (args[3] == "yes") rate_statistics(forest, x, trial) else c(NaN, NaN)
  seconds <- c(took[["elapsed"]], took[["user.self"]] + took[["sys.self"]])
  write(c(seconds, calibration, rates, predict(forest)$predictions), paste0(file, ".out"), ncolumns = 1)
}
