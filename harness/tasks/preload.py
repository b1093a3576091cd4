"""What the fork server imports on behalf of every worker.

No module here may start a back end or a thread as it is imported, or patch JAX.
"""

import jaxcross.converters.columns.quantised
import jaxcross.harness.catalog.entries
import jaxcross.harness.tasks.cell
import jaxcross.harness.tasks.start  # noqa: F401
