"""The DDND as Vaca-Rubio et al. published it, and the RNNs that they compare it with."""
