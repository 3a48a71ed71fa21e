"""What a checkpoint holds of the package's own records, and under which names.

This table is the file format. A field that it leaves out is scratch: it is not saved, and on loading it is that of
a new belief. So is one that is added here later, in files that predate it. Never rename an entry; if the source
renames a field, convert the old name on loading.
"""

from typing import NamedTuple

from seqbayes.filters.ensemble import Ensemble
from seqbayes.filters.gaussian_belief import GaussianBelief
from seqbayes.filters.particle import Particles
from seqbayes.filters.static_particles import StaticParticles
from seqbayes.model.schema import Column, Schema
from seqbayes.streams.clock import Clock


class Form(NamedTuple):
    name: str  # no class can have it, since it holds a space
    fields: str


FORMS: dict[type, Form] = {
    GaussianBelief: Form("a Gaussian", "mean root streaks"),
    Particles: Form("weighted particles", "points log_weights weights ess untouched streaks"),
    StaticParticles: Form(
        "static particles", "normal points weights log_weights log_likelihoods past rows streaks step ess"
    ),
    Ensemble: Form("an ensemble", "members streaks inflation history"),
    Clock: Form(
        "a clock",
        "kind step unit rounding dated started origin origin_part time time_part month latest latest_part held",
    ),
    Column: Form("a column", "dims shape example integer labels timed units"),
    Schema: Form("a schema", "observed inputs sizes guessed coords"),
}
