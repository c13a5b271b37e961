"""Compare a conversion with its source, each run by its own framework."""

from weightport.verification.report import Report
from weightport.verification.verifier import Verifier, verify_folder, verify_live

__all__ = ["Report", "Verifier", "verify_folder", "verify_live"]
