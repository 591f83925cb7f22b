# Writes terms.tsv: what R's terms() makes of each formula. From this folder, run: Rscript terms.R
formulas <- c(
  "y ~ a", "y ~ a + b + c", "y ~ c + a + b", "y ~ a + a", "y ~ a + b + a", "y ~ a:b", "y ~ a:b + b:a", "y ~ a:a",
  "y ~ a:b + a", "y ~ a:b:c + a:b + d", "y ~ a * b", "y ~ a * b * c", "y ~ a * a", "y ~ a * (b + c)",
  "y ~ (a + b) * (c + d)", "y ~ (a + b):(c + d)", "y ~ (a + b):(a + b)", "y ~ a * b:c", "y ~ a:b * c", "y ~ a + b * c",
  "y ~ a * b - b:a", "y ~ a * b - a", "y ~ a * b * c - a:b:c", "y ~ a * b * c - c:a", "y ~ a + b - a + a",
  "y ~ a - b", "y ~ a - a + b", "y ~ a + b + c - (a + b)", "y ~ a * b - (a * b - a)", "y ~ a + (b - a)", "y ~ -a + b",
  "y ~ a * (b + c - b)", "y ~ a / b", "y ~ a / b / c", "y ~ a / (b + c)", "y ~ (a + b) / c", "y ~ a / b * c",
  "y ~ a * b / c", "y ~ a + b %in% a", "y ~ (a + b) %in% c", "y ~ a %in% (b + c)", "y ~ a * b %in% c",
  "y ~ a:b %in% c", "y ~ (a + b)^2", "y ~ (a + b + c)^2", "y ~ (a + b + c + d)^3", "y ~ (a + b)^5",
  "y ~ (a + b + c)^2 - a:b", "y ~ (a + b + c)**2", "y ~ d:(a + b)^2", "y ~ (a:b + c)^2", "y ~ .", "y ~ . - b",
  "y ~ .^2", "y ~ a * .", "y ~ . + a:b", "log(y) ~ .", "y ~ 1", "y ~ 1 + a", "y ~ 0 + a", "y ~ a + 0", "y ~ a - 1",
  "y ~ -1 + a", "y ~ 0 + a + 1", "y ~ a - 1 + 1", "y ~ a - 0", "y ~ a * b - 1", "y ~ (0 + a) + b", "y ~ a * (1 + b)",
  "y ~ log(a) + log(a)", "y ~ log(a) * b - log(a)", "y ~ I(a + b) + a", "y ~ poly(a, 2):b + b",
  "y ~ a + offset(log(b))", "y ~ offset(a) + b + offset(c)"
)
data <- data.frame(y = 1, a = 1, b = 1, c = 1, d = 1)
describe <- function(text) {
  found <- terms(as.formula(text), data = data)
  data.frame(
    formula = text,
    terms = paste(attr(found, "term.labels"), collapse = ";"),
    intercept = attr(found, "intercept"),
    offsets = length(attr(found, "offset"))
  )
}
write.table(do.call(rbind, lapply(formulas, describe)), "terms.tsv", sep = "\t", quote = FALSE, row.names = FALSE)
