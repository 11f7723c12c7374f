from sumprod.exact.enumeration import EnumerationEngine as ExactEngine
