"""The append-only record of kernels, results and model calls. All SQL is in this package.

Reading needs only `sqlite3`, so that `show` answers at once. SQLAlchemy and Alembic load with the writer.
"""

FORMAT = "0001"  # the newest Alembic revision
