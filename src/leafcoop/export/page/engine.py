"""ONNX Runtime Web, which runs the model in a browser."""

from leafcoop.export.page.npm import Package

ENGINE = Package(
    "onnxruntime-web",
    "1.31.1",
    "sha512-5GeH+bWQ+HxM10z7erGlsWqryrwMbSvm/1tkIsKTT48g0fI19VXVVC435t4t7VsPdSQeS7NmuZPXrQ73k82URw==",
    {
        # Not .mjs, which many web servers send with a type that browsers refuse to run.
        "package/dist/ort.wasm.bundle.min.mjs": "ort.js",
        "package/dist/ort-wasm-simd-threaded.wasm": "ort.wasm",
    },
)


def engine_files() -> dict[str, bytes]:
    return ENGINE.files()
