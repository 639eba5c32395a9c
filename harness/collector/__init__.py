"""An asyncio service that exports CloudWatch metrics and canary lag for a table that another program loads."""
