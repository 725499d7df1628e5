"""Other people's formats: TFF's SQLite layout and `tf.train.Example`."""
