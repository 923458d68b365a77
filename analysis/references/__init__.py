"""What draws are judged against: a model's log density, and the posterior found from it.

It may import `sampling`, `draws` and `models`.
"""
