"""The methods of `Posterior`, a file for each job."""
