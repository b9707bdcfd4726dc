"""A driver's module on a computer that lacks the vendor's package."""

import absent_vendor_package  # noqa: F401
