// Uses the macros, structs and callbacks of the headers from C++11, among Qt's keywords, and
// inside the extern "C" that people put around C headers from habit.
#include <cstdio>
#include <memory>
#include <string>
#include <vector>

#define slots
#define signals public
#define emit
extern "C" {
#include <planish/lm.h>
}

static int double_each(const pln_custom_call *call) {
    const float *x = static_cast<const float *>(call->inputs[0].data);
    static_cast<float *>(call->output->data)[call->task] = 2 * x[call->task];
    return 0;
}

static bool run_graph(pln_device *device, std::vector<float> &values) {
    pln_custom_kernel kernel = {};
    kernel.function = double_each;
    pln_custom_options tasks = {};
    tasks.tasks = static_cast<int64_t>(values.size());
    pln_compile_options exact = {};
    exact.precision = PLN_EXACT;
    if (pln_custom_register(device, "double_each", &kernel))
        return false;

    std::unique_ptr<pln_graph, decltype(&pln_graph_free)> graph(pln_graph_new(device),
                                                                pln_graph_free);
    pln_graph *g = graph.get();
    pln_value x = pln_constant(g, PLN_F32, PLN_SHAPE(2, values.size() / 2), values.data());
    x = pln_rms_norm(g, pln_permute(g, x, PLN_AXES(1, 0)), PLN_NONE, 1e-9f, nullptr);
    x = pln_custom(g, "double_each", &x, 1, PLN_F32, pln_value_shape(g, x), &tasks);
    pln_tensor *result = nullptr;
    bool failed = pln_eval(g, x, &exact, &result) ||
                  pln_tensor_read(result, values.data(), values.size() * sizeof(float));
    pln_tensor_free(result);
    return !failed;
}

static bool render(std::string &prompt) {
    pln_message message = {};
    message.role = "user";
    message.content = "Hello";
    pln_chat_template *chat = nullptr;
    char *text = nullptr;
    bool failed = pln_chat_template_new("<{{ messages[0].content }}>", nullptr, &chat) ||
                  pln_chat_render(chat, &message, 1, nullptr, &text, nullptr);
    prompt = failed ? "" : text;
    pln_free(text);
    pln_chat_template_free(chat);
    return !failed;
}

int main() {
    static_assert(PLN_VERSION_NUMBER >= 1000, "the version is a constant");
    pln_generate_options generating = {};
    generating.on_piece = [](void *, const pln_piece *piece) { return piece->length > 0; };

    std::vector<float> values = {1, 7, 7, -1};
    std::string prompt;
    pln_device *device = nullptr;
    bool failed = pln_device_open("cpu", nullptr, &device) || !run_graph(device, values) ||
                  !render(prompt) || pln_generate(nullptr, &generating, nullptr) == PLN_OK;
    pln_device_free(device);
    if (failed)
        return std::fprintf(stderr, "%s\n", pln_last_error()), 1;
    std::printf("%.1f %.1f %.1f %.1f %s\n", values[0], values[1], values[2], values[3],
                prompt.c_str());
}
