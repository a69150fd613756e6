//! Lanefold's reference evaluator, which derives a tolerance for every element.
