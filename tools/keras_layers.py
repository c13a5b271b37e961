"""Print the table of Keras layers for docs/keras.md: python -m tools.keras_layers"""

from weightport.backends.keras.read import supported_table

if __name__ == "__main__":
    print(supported_table())
