from subject import Tiny

import alphabar

test_tiny = alphabar.conformance_tests(Tiny)
