"""Skill ratings from the results of matches."""

from sumprod.apps.skill.model import Skill
from sumprod.apps.skill.ratings import Curve, Ratings

__all__ = ["Curve", "Ratings", "Skill"]
