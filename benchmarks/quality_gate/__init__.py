"""Seeded faulty and healthy cases for the quality gate."""
