from pathlib import Path

from setuptools import find_packages, setup

# jobs/, udfs/, models/ and conf/ are symlinked into src/factmill/ and install as subpackages.
setup(
    name="factmill",
    version="0.2.0",
    description="Find the facts a knowledge base is missing in a corpus, with no labelled text",
    long_description=Path(__file__).with_name("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="Apache-2.0",
    python_requires=">=3.14",  # ONNX Runtime has no build for 3.15 yet.
    package_dir={"": "src"},
    packages=find_packages("src"),
    package_data={
        "factmill": ["py.typed"],
        "factmill.report": ["*.html", "*.css", "*.js"],
        "factmill.conf": ["*.properties", "*/*.conf", "*/*.yaml", "*/*.jsonl", "*/*.tsv"],
    },
    install_requires=[
        "accelerate>=1.16",
        "chardet>=7.9",
        "click>=8.5",
        "filelock>=4.7",
        "graphframes-py==0.12.3",  # Must match the version of the GraphFrames JARs.
        "huggingface-hub>=2.9",
        "jinja2>=3.1",
        "lxml>=6.2",
        "markdown-it-py>=4.4",
        "matplotlib>=3.11",
        "msgspec>=0.23",
        "mwparserfromhell>=0.7",
        "numpy>=2.6",
        "onnx>=1.24",
        "onnxruntime>=1.32",
        "pandas>=3.1",
        "platformdirs>=4.16",
        "pex>=2.109",
        "polars>=2.2",
        "pooch>=1.9",
        "psutil>=7.2",
        "py-rattler>=0.30",
        "pyarrow>=27.0",
        "pydantic>=2.14",
        "pyoxigraph>=0.5",
        "pyspark>=4.3,<4.4",  # The S3 connector JARs must match its Hadoop version.
        "python-calamine>=0.12",
        "pyyaml>=6.0",
        "rapidfuzz>=4.1",
        "rich>=15.0",
        "s3fs>=2026.9",
        "safetensors>=0.8",
        "scikit-learn>=1.10",
        "scipy>=1.18",
        "spacy>=3.8,<3.9",
        "tokenizers>=0.23",
        "torch>=2.16",
        "transformers>=5.27",
        "universal-pathlib>=0.3.11",
        "xopen>=2.1",
        "xxhash>=4.1",
    ],
    extras_require={
        "dev": [
            *("hypothesis", "import-linter", "mypy", "networkx", "pytest", "pytest-xdist", "ruff"),
            *("playwright", "rdflib", "lxml-stubs", "types-psutil", "types-PyYAML"),
        ],
        "bench": ["snorkel", "trafilatura", "wikiextractor"],
    },
    entry_points={"console_scripts": ["factmill = factmill.cli:main"]},
)
