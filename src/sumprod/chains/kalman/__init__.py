"""Linear-Gaussian state-space models: the Kalman filter and smoother, in factored form."""
