"""What ONNX Runtime's own optimisers, converter and quantisers make of a model."""

from collections.abc import Callable, Sequence
from pathlib import Path
from types import SimpleNamespace

import onnx

from benchmarks.peers import Feed

# Takes the source, a few inputs for it, and the path to write.
Rewrite = Callable[[Path, Sequence[Feed], Path], None]


def _in_opset(source: Path, opset: int) -> onnx.ModelProto:
    """The quantisers write operators of newer opsets, but leave the others as they were."""
    return onnx.version_converter.convert_version(onnx.load(source), opset)


def optimised(source: Path, _: Sequence[Feed], path: Path) -> None:
    """At the highest level whose files suit any processor."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(path)
    onnxruntime.InferenceSession(source, options)


def transformer_optimised(kind: str, heads: int, width: int) -> Rewrite:
    def rewrite(source: Path, _: Sequence[Feed], path: Path) -> None:
        from onnxruntime.transformers.optimizer import optimize_model

        optimize_model(str(source), kind, heads, width).save_model_to_file(str(path))

    return rewrite


def float16(source: Path, _: Sequence[Feed], path: Path) -> None:
    from onnxruntime.transformers.onnx_model import OnnxModel

    model = OnnxModel(onnx.load(source))
    model.convert_float_to_float16(use_symbolic_shape_infer=False, keep_io_types=True)
    model.save_model_to_file(str(path))


def dynamic_int8(source: Path, _: Sequence[Feed], path: Path) -> None:
    from onnxruntime.quantization import quantize_dynamic

    quantize_dynamic(onnx.load(source), path, extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT})


def static_int8(form: str, activations: str = "QUInt8", operators: Sequence[str] = ()) -> Rewrite:
    """The form is "QDQ" or "QOperator". By default it quantises every operator that it can.

    In QDQ, operators that are named keep their results in floats, which the outliers of transformers need.
    """

    def rewrite(source: Path, feeds: Sequence[Feed], path: Path) -> None:
        from onnxruntime.quantization import QuantFormat, QuantType, quantize_static

        remaining = iter(feeds)
        quantize_static(
            _in_opset(source, 17),
            path,
            SimpleNamespace(get_next=lambda: next(remaining, None)),
            QuantFormat[form],
            list(operators),
            per_channel=True,
            activation_type=QuantType[activations],
            extra_options={"OpTypesToExcludeOutputQuantization": list(operators)},
        )

    return rewrite


def four_bits(form: str = "QOperator", accuracy_level: int | None = None) -> Rewrite:
    def rewrite(source: Path, _: Sequence[Feed], path: Path) -> None:
        from onnxruntime.quantization import QuantFormat
        from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

        quantiser = MatMulNBitsQuantizer(
            _in_opset(source, 21),
            block_size=32,
            accuracy_level=accuracy_level,
            quant_format=QuantFormat[form],
            op_types_to_quantize=("MatMul", "Gather") if accuracy_level else None,
        )
        quantiser.process()
        quantiser.model.save_model_to_file(str(path))

    return rewrite


def bnb4(source: Path, _: Sequence[Feed], path: Path) -> None:
    from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer

    quantiser = MatMulBnb4Quantizer(onnx.load(source), MatMulBnb4Quantizer.NF4, 64)
    quantiser.process()
    quantiser.model.save_model_to_file(str(path))


def inside_if(source: Path, _: Sequence[Feed], path: Path) -> None:
    """As a merged decoder is built: the weights lie outside, and an input chooses between two branches."""
    model = onnx.load(source)
    graph = model.graph
    branch = onnx.helper.make_graph(graph.node, "branch", [], graph.output)
    for output in graph.output:
        output.name += "_chosen"
    results = [output.name for output in graph.output]
    del graph.node[:], graph.value_info[:]
    graph.node.append(onnx.helper.make_node("If", ["branch"], results, then_branch=branch, else_branch=branch))
    graph.input.append(onnx.helper.make_tensor_value_info("branch", onnx.TensorProto.BOOL, [1]))
    onnx.save(model, path)
