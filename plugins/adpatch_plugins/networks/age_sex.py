import numpy as np

import adpatch


class AgeSex(adpatch.Network):
    """A control: class-weighted logistic regression on age and sex. It never looks at a voxel."""

    covariates = ("age", "sex")

    def fit(
        self, train: adpatch.Crops, validation: adpatch.Crops, training: adpatch.Training, rng: np.random.Generator
    ) -> adpatch.FittedNetwork:
        from sklearn.linear_model import LogisticRegression
        from sklearn.pipeline import make_pipeline
        from sklearn.preprocessing import StandardScaler

        regression = LogisticRegression(class_weight="balanced" if training.class_weights else None)
        model = make_pipeline(StandardScaler(), regression).fit(_design(train), train.labels)

        def predict(crops: adpatch.Crops) -> tuple[np.ndarray, np.ndarray]:
            design = _design(crops)
            return model.predict_proba(design)[:, 1], model.decision_function(design)[:, None]

        return adpatch.FittedNetwork(predict)


def _design(crops: adpatch.Crops) -> np.ndarray:
    return np.column_stack([crops.covariates["age"], crops.covariates["sex"] == "F"]).astype(float)
