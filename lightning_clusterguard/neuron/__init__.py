"""AWS Trainium and Inferentia. Only the strategies and what they call import torch."""
