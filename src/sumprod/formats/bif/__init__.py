"""BIF, the Bayesian Interchange Format, as bnlearn, JavaBayes and their kin write it."""
