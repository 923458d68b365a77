"""The generative classifier, its kinds of column, decisions and leave-one-out.

It may import the other packages of `models`.
"""
