"""The Bayesian level set of Xiao 2013."""
