"""The report's models and terms in plain words, for a reader who runs a shop."""

from daskrec.selection.experiment import NEW, RATINGS, REPEATS

TASKS = {
    NEW: "Each list holds only products that the customer had never bought. A hit is one that they then did buy.",
    REPEATS: (
        "Here a list may also hold products that the customer had bought before. Repeat purchases are easier to "
        "foresee, so these figures are on another scale than those for new products. Go by the kind that you send."
    ),
    RATINGS: "How far the predicted ratings were from the ratings that people then gave.",
}
LIKED = "Each list holds only items that the user had never rated. A hit is one that they then rated highly."
EXTERNAL = "Lists that were made elsewhere, judged on the same customers and under the same rules."
MODELS = {
    "popular": "Bestsellers: the same products for everyone.",
    "buy-again": "What the customer has bought most often before.",
    "item-knn": "Products that are often bought by the same people as the customer's own.",
    "user-knn": "What the most similar customers bought.",
    "rp3beta": "Products reached through other buyers of the customer's own, with bestsellers held back.",
    "next-item": "What people usually buy soon after the customer's latest purchases.",
    "slim": "Learns for each product a few others whose purchase predicts it.",
    "ease": "Learns how much each product speaks for or against every other.",
    "nmf": "Describes each customer as a mix of a few shopping themes.",
    "implicit-als": "Learns a taste profile for each customer and product from who bought what.",
    "explicit-als": "Learns a taste profile for each user and item from their ratings.",
    "hybrid": "Learns taste profiles, and can also use facts about customers and products.",
    "fm": "Learns how every pair of facts about a customer and a product goes together.",
    "auto": "A blend of several methods, weighted by what worked on the shop's own recent past.",
}
RECENT = "Recent bestsellers: the same products for everyone, by their buyers in the last {:g} days."
OWN_MODEL = "A model of your own."
METRICS = {
    "rmse": "The typical size of the error of a predicted rating, with large errors counting more. Lower is better.",
    "mae": "The average size of the error of a predicted rating. Lower is better.",
    "ndcg": "A score for the hits in a list, which count more the higher they stand. No hits give 0, a perfect list 1.",
    "precision": "The share of a list that is hits.",
    "recall": "The share of what a customer went on to buy that their list held.",
    "hit_rate": "The share of customers with at least one hit.",
    "map": "The share of hits down to each hit, averaged. It rewards hits near the top.",
    "mrr": "1 if the first hit is in first place, ½ if in second, and so on.",
    "auc": "The chance that a product that was bought is ranked above one that was not. Guessing gives 0.5.",
    "novelty": "How little known the listed products are. Each point more means half as many earlier buyers.",
    "coverage": "The share of all products that are in somebody's list.",
    "top20_share": "The share of all places that go to the 20 most listed products. At 100%, no other is shown.",
}
TERMS = {
    "@10": "The number after a measure's name is the length of the lists.",
    "95% interval": "Where the figure would likely fall with other customers like these.",
    "Behind the leader": "The 95% interval of the gap to the leader, when both are measured on each customer in turn.",
    "Clearly ahead": "Every other entry's gap to the leader stays above 0 throughout that interval.",
    "Too close to call": "The gap's interval includes 0, so chance alone could explain the lead.",
    "Baseline": "A simple rule that needs no learning. A model has to beat it to be worth running.",
    "Fit, evaluate": "The time taken to train the model, and to make and score its lists.",
    "Peak RAM, size": "The memory of the whole job while the model trained, and the size of what it learnt.",
}
