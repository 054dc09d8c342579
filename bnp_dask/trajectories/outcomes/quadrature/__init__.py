"""Each subject's likelihood, with their random effects u integrated out by adaptive quadrature, compiled.

The subjects of a strip lie side by side, those with most visits first. So their v-th visits make a slab that is only
as wide as it must be. Matrices are packed.
"""
