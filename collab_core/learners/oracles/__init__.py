"""The paper's O_F: learners over a fixed class of known size, for two labels."""
