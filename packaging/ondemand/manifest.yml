name: Job history
category: Jobs
description: What your jobs used, why they failed, and what to request next time.
icon: fa://chart-bar
