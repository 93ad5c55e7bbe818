"""Python runs this in the processes that tests start. It saves a third of a short one's time."""

import atexit
import gc

gc.set_threshold(200_000, 20, 50)
atexit.register(gc.freeze)  # or Python would look for garbage several times as it ends
