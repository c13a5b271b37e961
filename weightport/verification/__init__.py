"""Compare a conversion with its source, each run by its own framework."""

from weightport.verification.folders import verify_folder
from weightport.verification.live import verify_live
from weightport.verification.report import Report
from weightport.verification.verifier import Verifier

__all__ = ["Report", "Verifier", "verify_folder", "verify_live"]
