"""Faults that are model-written from public reports, without sight of the plan.

Each comment names its report, and "Assumed" marks a detail that the report left open. Conditions
on the GPU's model are dropped. `EXAMPLES[name]` describes a call on which a fault shows.
"""
