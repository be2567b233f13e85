"""The paper's sparse normal equations in the potential."""
