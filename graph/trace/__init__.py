"""Running a function on arrays without values, to record its operators.

The tracer that runs on every call of an unproved function also runs plans, and so is `runtime.retracing`.
"""
