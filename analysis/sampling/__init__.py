"""The samplers, and the blocks that a family's model is cut into.

It may import `draws` and `models`.
"""
