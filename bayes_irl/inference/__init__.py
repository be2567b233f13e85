"""From counts of choices to policies, least-squares rewards and posteriors."""
