"""PRO-RL: primal-dual regularised offline reinforcement learning. Arrays in, arrays out."""

from bayes_irl.decisions.pro_rl.regularizer import Regularizer
from bayes_irl.decisions.pro_rl.rows import Rows
from bayes_irl.decisions.pro_rl.solve import Coverage, SaddlePoint, solve_pro_rl

__all__ = ["Coverage", "Regularizer", "Rows", "SaddlePoint", "solve_pro_rl"]
