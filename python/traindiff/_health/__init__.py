"""What `check` needs beside the tensors: time, memory, communication, stalls and failures."""
