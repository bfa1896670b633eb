"""Trains and saves the models of test_tensorflow.py, and their own answers, into the folder that it is given."""

import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

folder = Path(sys.argv[1])
keras.utils.set_random_seed(0)
rows = np.random.default_rng(0).normal(size=(64, 4)).astype(np.float32)
labels = (rows[:, 0] > rows[:, 1]).astype(int)
layers = [keras.layers.Dense(8, "relu"), keras.layers.Dense(2, "softmax")]
network = keras.Sequential([keras.Input([4], name="x"), *layers])
network.compile(keras.optimizers.Adam(0.05), "sparse_categorical_crossentropy")
network.fit(rows, labels, epochs=10, verbose=0)
assert (np.argmax(network(rows), 1) == labels).mean() > 0.9
network.export(folder / "keras/model.savedmodel", verbose=False)
np.savez(folder / "expected.npz", rows=rows[:3], scores=network(rows[:3]))


class Words(tf.Module):
    def __init__(self):
        vocabulary = folder / "vocabulary.txt"
        vocabulary.write_text("cat\n海\n")
        index = tf.lookup.TextFileIndex
        lines = tf.lookup.TextFileInitializer(
            str(vocabulary), tf.string, index.WHOLE_LINE, tf.int64, index.LINE_NUMBER
        )
        self.table = tf.lookup.StaticHashTable(lines, -1)

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)])
    def look_up(self, words):
        return {"ids": self.table.lookup(words), "loud": words + "!"}

    @tf.function(input_signature=[tf.TensorSpec([], tf.string)])
    def parse(self, text):
        return {"number": tf.strings.to_number(text), "same": tf.identity(text)}


words = Words()
signatures = {"look_up": words.look_up, "parse": words.parse}
tf.saved_model.save(words, folder / "words/model.savedmodel", signatures)
(folder / "vocabulary.txt").unlink()

finder = tf.Module()
finder.find = tf.function(lambda x: {"found": tf.boolean_mask(x, x > 0)}, [tf.TensorSpec([None, 2])])
tf.saved_model.save(finder, folder / "finder/model.savedmodel", finder.find)

reader = tf.Module()
reader.read = tf.function(lambda x: {"number": tf.strings.to_number(x)}, [tf.TensorSpec([None], tf.string)])
tf.saved_model.save(reader, folder / "reader/model.savedmodel", reader.read)

v1 = tf.compat.v1
with tf.Graph().as_default() as graph, v1.Session() as session:
    given = v1.placeholder(tf.int32, [None, 2], "X")
    result = tf.add(given, v1.Variable(10), "Y")
    session.run(v1.global_variables_initializer())
    tf.io.write_graph(graph, str(folder / "graph"), "model.graphdef", as_text=False)
    (folder / "graph/init_ops.json").write_text('{"init_ops": ["init"]}')
    builder = v1.saved_model.Builder(str(folder / "tagged/model.savedmodel"))
    signature = v1.saved_model.predict_signature_def({"X": given}, {"Y": result})
    builder.add_meta_graph_and_variables(session, ["edge"], {"predict": signature})
    builder.save()
