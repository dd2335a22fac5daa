/* What every kind of tower takes from its image processor's settings. */
#ifndef PLANISH_MODELS_PROCESSOR_H
#define PLANISH_MODELS_PROCESSOR_H

#include "models/vision/vision.h"

/* Calls `read` on the settings: those of the processor's file, or of a projector's config. Their
 * object is NULL if there are none. */
pln_status pln_read_processor(pln_vision *vision, void (*read)(pln_vision *, pln_config));

/* Refuses a processor whose name does not start with `maker`, or that does not resize as Pillow's
 * bicubic does. */
void pln_check_processor(pln_config config, const char *maker);

typedef struct pln_normalisation {
    bool is_on;
    double means[PLN_RGB], spreads[PLN_RGB];
} pln_normalisation;

/* Sets the scales and shifts. */
void pln_read_normalisation(pln_vision *vision, pln_config config, const pln_normalisation *usual);

/* The theta of a tower's RoPE, which must be of the plain kind. */
double pln_read_axial_theta(pln_config tower, double usual);

/* The pass's patches, normalised, as f32. */
pln_value pln_normalised_patches(const pln_vision_pass *pass);

#endif
