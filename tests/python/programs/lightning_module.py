"""Lightning, which never calls the root's forward and runs each training step inside the optimizer's closure."""

import lightning
import torch
import torch.nn.functional as F
from digest import print_digest
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Dropout(0.1))
        self.head = nn.Linear(32, 4)

    def training_step(self, batch):
        inputs, labels = batch
        loss = F.cross_entropy(self.head(self.encoder(inputs)), labels)
        self.log("loss", loss)
        return loss

    def validation_step(self, batch):
        inputs, labels = batch
        self.log("validation", F.cross_entropy(self.head(self.encoder(inputs)), labels))

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=1e-2)


lightning.seed_everything(0)
model = Classifier()
dataset = TensorDataset(torch.randn(16, 16), torch.randint(4, (16,)))
trainer = lightning.Trainer(
    accelerator="cpu",
    max_epochs=2,
    gradient_clip_val=0.5,
    logger=False,
    enable_checkpointing=False,
    enable_progress_bar=False,
    enable_model_summary=False,
)
trainer.fit(model, DataLoader(dataset, batch_size=8, shuffle=True), DataLoader(dataset, batch_size=16))
print_digest(trainer.callback_metrics["loss"], model)
