"""What a user reads: TensorBoard, figures and the HTML report."""
