"""Image models: a variable for each pixel, a cost for each of its labels, and a cost where neighbours differ."""

from sumprod.apps.images.labelling import Labelling, label
from sumprod.apps.images.restoring import Restoration, denoise, inpaint
from sumprod.apps.images.scenes import segment, stereo

__all__ = ["Labelling", "Restoration", "denoise", "inpaint", "label", "segment", "stereo"]
