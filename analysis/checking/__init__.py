"""Normal scores, the tests on them, the verdict and the result.

It may import `references`, `sampling`, `draws` and `models`.
"""
