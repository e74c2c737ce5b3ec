"""Makes a deprecated call of fedreg's an error in every process, and so in workers too.

PYTHONWARNINGS can't do that, since it takes no pattern for the module.
"""

import warnings

for category in (DeprecationWarning, FutureWarning):
    warnings.filterwarnings("error", category=category, module="fedreg")
